from transformers import AutoModelForSequenceClassification

from tunedock_serving.predictors import Model
from tunedock_serving.predictors.encoding import EncodingPredictor
from tunedock_serving.predictors.loading import load_tokenizer, load_weights


class Rater(EncodingPredictor):
    @classmethod
    def load(cls, folder, manifest, device=None, weights=None):
        module, _ = load_weights(AutoModelForSequenceClassification, weights or folder, num_labels=1)
        return Model(module, load_tokenizer(folder), manifest, device=device)

    def forward(self, module, batch):
        return module(**batch).logits

    def describe(self, values, tokens):
        return [{"stars": stars} for stars in values[:, 0].tolist()]
