"""A task from outside the tree: the number of stars that a review gives."""

from tunedock.tasks import Score, TaskSpec


class Rating(TaskSpec):
    name = "rating"
    data_class = "rating.data:RatingData"
    training_class = "rating.task:RatingTask"
    predictor_class = "rating.predictor:Rater"
    keys = ("data.similarity",)
    scores = {"mean_error": Score.error("Mean error")}

    def brief_answer(self, result, manifest, *, in_list):
        return result["stars"]
