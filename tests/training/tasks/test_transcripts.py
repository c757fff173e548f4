"""What a generator is taught, for each kind of chat template and of tokenizer, against what serving would give."""

import json
import string
from functools import cache

import numpy as np
import pytest
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support.commands import write_recipe
from tests.support.other_tasks import GENERATORS
from tunedock.recipe import Layout, load_recipe
from tunedock_serving.predictors.generation import Generator
from tunedock_training.data.roles import settle_columns
from tunedock_training.data.text_rows import read_text_rows
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.tasks.generation.data import GenerationData
from tunedock_training.tasks.generation.transcripts import GIVEN, encode_rows


def template(turn, prompt):
    return "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}"


CHATML = "<|start|>{{ m.role }}\n{{ m.content }}<|end|>{{ '\\n' }}"
OPEN = "{{ '<|start|>assistant\\n' }}"
TEMPLATES = {
    "none": None,
    "chatml": template(CHATML, OPEN),
    "llama": template(
        "<|start|>{{ m.role }}<|mark|>\n\n{{ m.content | trim }}<|end|>", "{{ '<|start|>assistant<|mark|>\\n\\n' }}"
    ),
    "gemma": template(
        "{{ raise_exception('No system') if m.role == 'system' else '' }}"
        + CHATML.replace("content", "content | trim"),
        OPEN,
    ),
    "mistral": template(
        "{{ '[INST] ' + m.content + ' [/INST]' if m.role != 'assistant' else ' ' + m.content + '</s>' }}", ""
    ),
    "empty thought": template(
        CHATML.replace(
            "{{ m.c", "{{ '<think>\\n\\n</think>\\n\\n' if loop.last and m.role == 'assistant' else '' }}{{ m.c"
        ),
        OPEN,
    ),
    "open thought": template(CHATML.replace("content", "content.split('</think>')[-1]"), OPEN + "{{ '<think>\\n' }}"),
    "channels": template(
        "<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' else '' }}<|mark|>{{ m.content }}<|end|>",
        "<|start|>assistant",
    ),
}
SPECIALS = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>", "<|mark|>", "<|channel|>"]
PIECES = ["Ten", "coins", " ", "  ", "\n", "\t", ".", "</s>", "<s>", "<|end|>", "é", "東", "final", "0"]
ASK = {"role": "user", "content": "Price?"}


def tiny_tokenizer(family):
    if family == "sentencepiece":
        pieces = [
            *SPECIALS,
            *(f"<0x{byte:02X}>" for byte in range(256)),
            "▁",
            "▁▁",
            "▁T",
            *string.ascii_letters,
            *".<>/|",
        ]
        vocabulary = {piece: at for at, piece in enumerate(pieces)}
        tokenizer = transformers.LlamaTokenizer(vocab=vocabulary, merges=[("▁", "▁"), ("▁", "T")])
        tokenizer.add_special_tokens({"extra_special_tokens": SPECIALS[3:]})
        return tokenizer
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(["Ten coins Ten.\n\n    final\n  0"], trainer)
    return transformers.TokenizersBackend(tokenizer_object=core, eos_token="</s>")


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    @cache
    def generator_for(kind, family, thinks):
        folder, tokenizer = tmp_path_factory.mktemp("model"), tiny_tokenizer(family)
        tokenizer.chat_template = TEMPLATES[kind]
        # One family stops at the template's end of turn, and the other, as a base model, only at the end of text.
        ends = [2, 4] if family == "bytes" else 2
        config = transformers.LlamaConfig(**GENERATORS["llama"], vocab_size=len(tokenizer), eos_token_id=ends)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        answer = {"role": "assistant", "content": "Ten."} | ({"reasoning_content": "Hm."} if thinks else {})
        (file := folder / "rows.jsonl").write_text(json.dumps({"messages": [ASK, answer]}))
        recipe = load_recipe(write_recipe(folder, folder, {"train": file, "validation": file}), ["task=generation"])
        return Generator(Workbench(recipe).untrained(recipe.training)), file

    def taught(kind, family, row, thinks=False):
        """For each answer: the ids before it, and its own."""
        generator, file = generator_for(kind, family, thinks)
        file.write_text(json.dumps(row))
        rows = read_text_rows(
            file, Layout(), GenerationData.shapes, *settle_columns(file, Layout(), GenerationData.shapes, {})
        )
        encoded, answers = encode_rows(generator, rows, 2000), []
        for stored in (encoded.columns[0][at] for at in range(len(encoded))):
            ids = np.where(stored < 0, GIVEN - stored, stored).tolist()
            edges = np.flatnonzero(np.diff(np.r_[False, stored >= 0, False])).reshape(-1, 2)
            answers += [(ids[:start], ids[start:end]) for start, end in edges]
        return generator, answers

    return taught


def served(generator, messages, prompt, ids):
    """The text that a caller gets if the model writes `ids`, which must end the answer with their last."""
    output = generator.new_request(messages=messages, max_tokens=len(ids) + 1).output
    assert output.prompt == prompt
    pieces = [output.add(token) for token in ids]
    assert [piece.get("finish_reason") for piece in pieces] == [None] * (len(ids) - 1) + ["stop"]
    return "".join(piece["text"] for piece in pieces)


texts = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda pieces: "".join(pieces).strip()).filter(bool)
answers = st.builds(str.__add__, st.sampled_from(["", "", "    ", "\t"]), texts)


@pytest.mark.parametrize("family", ["bytes", "sentencepiece"])
@pytest.mark.parametrize("kind", TEMPLATES)
@settings(max_examples=20)
@given(turns=st.lists(st.tuples(answers, st.booleans()), max_size=2), last=answers, system=st.booleans())
@example(turns=[("Go away.", False)], last="<s>Ten</s> coins.", system=True)
def test_the_taught_tokens_follow_the_served_prompt_and_give_the_rows_answer(taught, kind, family, turns, last, system):
    messages = [{"role": "system", "content": "Be brief."}] * system
    for text, is_learnt in [*turns, (last, True)]:
        messages += [ASK, {"role": "assistant", "content": text, "weight": int(is_learnt)}]
    generator, found = taught(kind, family, {"messages": messages})
    places = [at for at, message in enumerate(messages) if message.get("weight")]
    for at, (prompt, ids) in zip(places, found, strict=True):
        assert served(generator, messages[:at], prompt, ids) == messages[at]["content"]
        whole = generator.tokenizer.decode(prompt + ids)
        assert whole.count("<think>") == whole.count("</think>") == ("thought" in kind)
        assert ("Be brief." in whole) == system


@pytest.mark.parametrize("family", ["bytes", "sentencepiece"])
@pytest.mark.parametrize("kind", TEMPLATES)
def test_reasoning_is_taught_in_one_block(taught, kind, family):
    written = "<think>\nOne is five.\n</think>\n\nTen."
    for answer in ({"content": "Ten.", "reasoning_content": "One is five."}, {"content": written}):
        generator, [(prompt, ids)] = taught(kind, family, {"messages": [ASK, {"role": "assistant", **answer}]}, True)
        assert served(generator, [ASK], prompt, ids) == (written[8:] if kind == "open thought" else written)
        assert generator.tokenizer.decode(prompt + ids).count("<think>") == 1


TOOLS = "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}"
CALLS = "{% for c in m.tool_calls or [] %}CALL {{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}"


@pytest.mark.parametrize("kind", [*TEMPLATES, "native"])
def test_tools_their_calls_and_their_results_are_all_read(taught, kind, monkeypatch):
    monkeypatch.setitem(TEMPLATES, "native", TOOLS + template(CHATML.replace("<|end", CALLS + "<|end"), OPEN))
    call = {"type": "function", "function": {"name": "price", "arguments": '{"of": "rug"}'}}
    messages = [ASK, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "17 coins"}]
    row = {"messages": [*messages, {"role": "assistant", "content": "Ten."}], "tools": [{"name": "weigh"}]}
    generator, [(first, called), (second, _)] = taught(kind, "bytes", row)
    decode = generator.tokenizer.decode
    assert "weigh" in decode(first) and "17 coins" in decode(second) and '{"of": "rug"}' in decode(called)
    assert decode(called).startswith("CALL price") == (kind == "native")
