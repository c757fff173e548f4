"""The handler that a tutorial would have one write: transformers in float32, on padded batches."""

import torch
import transformers


class Handler:
    def initialize(self, context):
        folder, self.task = context.model_yaml_config["folder"], context.model_yaml_config["task"]
        if self.task == "embedding":
            from sentence_transformers import SentenceTransformer

            self.model = SentenceTransformer(folder)
            return
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    @torch.inference_mode()
    def handle(self, requests, _):
        texts = [request["body"]["text"] for request in requests]
        if self.task == "embedding":
            return [{"result": vector} for vector in self.model.encode(texts).tolist()]
        batch = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        best = self.model(**batch).logits.argmax(1).tolist()
        return [{"result": {"label": self.model.config.id2label[index]}} for index in best]
