from tunedock_training.data.roles import RowShapes
from tunedock_training.tasks.text_data import TextData


class RatingData(TextData):
    shapes = RowShapes([{"text": "text", "similarity": "stars"}], "Name its columns text and stars.")

    def suggest_base_model(self, *, english):
        return "FacebookAI/xlm-roberta-base", "For any language."
