import pytest

from tests.support.models import ROOT
from tunedock.errors import UserError
from tunedock.recipe import load_recipe

MINIMAL = "name: demo\ntask: classification\nbase_model: some/model\ndata: {train: rows.csv}\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_recipe(path, overrides)

    return load


def test_paths_start_from_the_recipe_and_a_hub_id_is_left_alone(load, tmp_path):
    recipe = load(MINIMAL)
    assert (recipe.data.train, recipe.base_model) == (tmp_path / "rows.csv", "some/model")
    (tmp_path / "some" / "model").mkdir(parents=True)
    assert load(MINIMAL).base_model == str(tmp_path / "some" / "model")


def test_set_overrides_and_creates_keys(load):
    recipe = load(MINIMAL + "training: {epochs: 3}", "training.epochs=", "training.steps=7", "training.lora.rank=4")
    assert (recipe.training.epochs, recipe.training.steps, recipe.training.lora.rank) == (None, 7, 4)


@pytest.mark.parametrize(
    ("override", "read", "expected"),
    [
        ("training.learning_rate=3e-4", lambda recipe: recipe.training.learning_rate, 3e-4),
        ("training.freeze_embeddings=yes", lambda recipe: recipe.training.freeze_embeddings, True),
        ("training.seed=010", lambda recipe: recipe.training.seed, 10),
        ("data.positive_label=no", lambda recipe: recipe.data.positive_label, "no"),
        ("data.positive_label=1", lambda recipe: recipe.data.positive_label, "1"),
        ("revision=0123456", lambda recipe: recipe.revision, "0123456"),
        ("data.text=0", lambda recipe: recipe.data.text, 0),
        ("data.text='2024'", lambda recipe: recipe.data.text, "2024"),
        ("data.delimiter=@", lambda recipe: recipe.data.delimiter, "@"),
        ("data.delimiter=|", lambda recipe: recipe.data.delimiter, "|"),
    ],
)
def test_values_mean_what_their_key_calls_for(load, override, read, expected):
    assert read(load(MINIMAL, override)) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same_recipe(load, encoding):
    assert load(MINIMAL.replace("\n", "\r\n").encode(encoding)) == load(MINIMAL)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("training: {epoch: 1}", "training: unknown key 'epoch'. Did you mean 'epochs'?"),
        ("training: {batch_size: 0}", "training.batch_size: write a whole number greater than 0, or `auto`; got '0'"),
        ("training: {method: dora}", "'full' or 'head', got 'dora'"),
        ("training: {epochs: 1, steps: 5}", "both set; keep one"),
        ("training: {gradient_accumulation: 3}", "must divide batch_size"),
        ("training: {method: head, lora: {rank: 2}}", "no effect with method 'head'"),
        ("training: {learning_rate: nan}", "finite number"),
        ("training: 3", "expected keys with values"),
        ("name: again", "'name' appears twice"),
        ("training:\n\tepochs: 1", "indent with spaces"),
        ("training: &loop {lora: *loop}", "refers to itself"),
    ],
)
def test_a_mistake_is_named(load, extra, message):
    with pytest.raises(UserError) as error:
        load(MINIMAL + extra)
    assert message in str(error.value)


def test_a_name_must_suit_urls_and_kubernetes(load):
    with pytest.raises(UserError, match="lowercase letters"):
        load(MINIMAL, "name=../My Model")


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_recipes_load(path):
    assert load_recipe(path).name == path.stem
