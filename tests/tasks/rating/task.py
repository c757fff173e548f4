import numpy as np
import torch

from tunedock_training.evidence.checks import Check
from tunedock_training.models.methods import apply_method
from tunedock_training.models.published import new_manifest
from tunedock_training.models.tokenization import Encoded, tokenize
from tunedock_training.tasks.base import Task, run_texts

from .predictor import Rater


def mean_error(outputs, stars):
    return {"mean_error": float(np.abs(outputs[:, 0] - stars).mean())}


class RatingTask(Task):
    gate_rows = 50

    def untrained(self, base, training):
        manifest = new_manifest(base, self.recipe.task, self.recipe.name, layout=self.data.layout, max_length=48)
        model = Rater.load(base.folder, manifest)
        model.module = apply_method(model.module, training, ["classifier"]).eval()
        return model

    def encode(self, model, rows):
        return Encoded([tokenize(model.tokenizer, rows.texts, model.manifest.max_length)], rows.similarities)

    def step(self, model, module, rows, batch):
        stars = module(**rows.columns[0].padded(batch, model.tokenizer.pad_token_id, model.device)).logits.float()
        return (stars[:, 0] - torch.from_numpy(rows.targets[batch]).to(stars)).square().sum(), stars

    def judge(self, rows, outputs):
        return mean_error(outputs, rows.targets)

    @classmethod
    def score(cls, predictor, rows):
        outputs = run_texts(predictor, rows.texts)
        return mean_error(outputs, rows.similarities), outputs

    @classmethod
    def answer_cells(cls, manifest, result):
        return {"prediction": result.get("stars")}

    @classmethod
    def check_outputs(cls, manifest, exact, outputs):
        gap = np.abs(exact - outputs).max()
        return Check(gap < 0.1, f"ratings move by {gap:.2f}")

    @classmethod
    def check_scores(cls, exact, scores):
        return []
