"""The baseline: transformers' Trainer with PEFT and dynamic padding, as their tutorials set it up.

It has tunedock's adapter, batch size and schedule, validates after each epoch, and prints its best macro F1.
"""

import argparse
import csv
import json
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed


def read(path):
    with open(path, encoding="utf-8", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "validation", "settings"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    settings, parts = json.loads(arguments.settings), [read(arguments.train), read(arguments.validation)]
    labels = sorted({row["label"] for row in parts[0]})
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForSequenceClassification.from_pretrained(arguments.model, num_labels=len(labels))
    if settings.get("method") == "head":
        model.base_model.requires_grad_(False)
    else:
        adapter = LoraConfig(
            task_type="SEQ_CLS",
            r=16,
            lora_alpha=32,
            target_modules=["query", "key", "value", "dense"],
            layers_to_transform=list(range(settings.get("freeze_layers", 0), model.config.num_hidden_layers)),
        )
        model = get_peft_model(model, adapter)
    train, validation = (
        [{**tokenizer(row["text"], truncation=True), "label": labels.index(row["label"])} for row in part]
        for part in parts
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model,
            TrainingArguments(
                folder,
                num_train_epochs=settings["epochs"],
                learning_rate=settings["learning_rate"],
                per_device_train_batch_size=16,
                per_device_eval_batch_size=16,
                lr_scheduler_type="cosine",
                warmup_steps=0.1,
                weight_decay=0.01,
                eval_strategy="epoch",
                save_strategy="epoch",
                load_best_model_at_end=True,
                metric_for_best_model="macro_f1",
                use_cpu=not torch.cuda.is_available(),
                seed=0,
                report_to="none",
            ),
            train_dataset=train,
            eval_dataset=validation,
            processing_class=tokenizer,
            compute_metrics=lambda out: {
                "macro_f1": f1_score(out.label_ids, out.predictions.argmax(1), average="macro")
            },
        )
        trainer.train()
        trainer.save_model(folder)
    print(trainer.state.best_metric)


if __name__ == "__main__":
    main()
