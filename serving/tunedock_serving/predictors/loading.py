"""Reading a transformers model from a folder, with no network and none of the folder's code."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from tunedock.errors import UserError
from tunedock_serving.patches import keep_4bit_layout

# Its reports and progress bars describe things that are checked here and raised as errors.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def load_config(folder: Path) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
    except (OSError, ValueError) as error:
        raise _unreadable("config", folder, error) from None


def load_weights(
    model_class: Any, folder: Path, four_bit: bool = False, dtype: torch.dtype = torch.float32, **config: Any
) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that the folder did not supply, which are random."""
    if four_bit:
        config["device_map"] = {"": torch.cuda.current_device() if torch.cuda.is_available() else "cpu"}
        config["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        )
    try:
        model, report = model_class.from_pretrained(
            folder, dtype=dtype, ignore_mismatched_sizes=True, output_loading_info=True, **_LOCAL, **config
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise _unreadable("weights", folder, error) from None
    # Only generation has a use for a KV cache, and it keeps its own.
    model.config.use_cache = False
    keep_4bit_layout(model)
    return model, sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})


def load_backbone(folder: Path) -> Any:
    """The transformer with no head. Of an encoder and a decoder, it is the encoder."""
    kind = transformers.AutoModelForTextEncoding if "t5" in load_config(folder).model_type else transformers.AutoModel
    model, absent = load_weights(kind, folder)
    if hasattr(model, "pooler"):
        model.pooler = None
    require_all([name for name in absent if not name.startswith("pooler.")], folder)
    return model


def require_all(absent: list[str], folder: Path) -> None:
    if absent:
        raise UserError(f"The model in {folder} lacks the weights {', '.join(absent[:4])}. Use a complete model.")


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)
    except (OSError, ValueError) as error:
        raise _unreadable("tokenizer", folder, error) from None
    # With no vocabulary file, transformers builds a tokenizer that turns every word into the unknown token.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(f"{folder} has no usable tokenizer.json. Save the model's tokenizer beside its weights.")
    return tokenizer


def _unreadable(part: str, folder: Path, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(
        f"Cannot load the model's {part} from {folder}: {cause} "
        "Use a complete model whose architecture is built into transformers."
    )
