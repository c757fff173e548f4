"""The commands that build and serve archives."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from tunedock.cli.parts import (
    Commands,
    given_layout,
    given_recipe,
    layout_arguments,
    local_path,
    recipe_arguments,
    show,
    task_argument,
)
from tunedock.recipe import Prompts
from tunedock.server_options import ServerOptions

_RELEASES = Path("releases")


def add_commands(commands: Commands) -> None:
    parser = commands.add(package, layout_arguments)
    parser.add_argument("model", metavar="MODEL", help="a run, a model folder or a hub id")
    parser.add_argument("--out", type=Path, default=_RELEASES, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--name", help="the model's name (default: the run's, or one made from MODEL)")
    task_argument(parser, "what a model folder or hub model does")
    parser.add_argument("--data", type=Path, metavar="FILE", help="the gate's rows (default: the run's held-out rows)")
    parser.add_argument(
        "--adapter-only",
        action=BooleanOptionalAction,
        help="leave a generator's base model in an archive of its own (default: for QLoRA)",
    )
    parser.add_argument("--positive-label", metavar="LABEL", help="of two labels, the one that list requests score")
    for kind in Prompts.model_fields:
        parser.add_argument(f"--{kind}-prompt", metavar="TEXT", help=f"what a published embedder puts before a {kind}")

    parser = commands.add(serve, _server_arguments, extra="serve")
    parser.add_argument("archive", type=Path, metavar="ARCHIVE", help="a .mar, or the release file beside it")
    parser.add_argument("--name", help="the name in the URL (default: the archive's)")
    parser.add_argument("--base", type=Path, help="an adapter's base archive (default: the one beside it)")
    parser.add_argument("--digest", help="refuse an archive with any other SHA-256")

    commands.add(run, recipe_arguments, _server_arguments)


def _server_arguments(parser: ArgumentParser) -> None:
    schemas = ServerOptions.model_json_schema()["properties"]
    for name, field in ServerOptions.model_fields.items():
        kind = schemas[name].get("anyOf", [schemas[name]])[0].get("type")
        flag, metavar = f"--{name.replace('_', '-')}", name.rpartition("_")[2].upper()
        if field.default is False:
            parser.add_argument(flag, action="store_true", help=field.description)
        else:
            default = "" if field.default is None else " Default: %(default)s."
            parser.add_argument(
                flag,
                type=int if kind == "integer" else str,
                default=field.default,
                metavar=metavar,
                help=f"{field.description}{default}",
            )


def package(arguments: Namespace) -> None:
    """Build a TorchServe archive and its release file."""
    from tunedock_training.commands.package import package_model

    release_file, release = package_model(
        local_path(arguments.model, "models"),
        arguments.out,
        name=arguments.name,
        task=arguments.task,
        adapter_only=arguments.adapter_only,
        positive_label=arguments.positive_label,
        prompts=Prompts(query=arguments.query_prompt, document=arguments.document_prompt),
        data=arguments.data,
        layout=given_layout(arguments),
    )
    archive = release.archive_beside(release_file)
    show({"archive": str(archive), "release": str(release_file), **release.model_dump(include={"scores", "gate"})})


def serve(arguments: Namespace) -> None:
    """Serve an archive over HTTP until stopped."""
    from tunedock_serving.server import serve_archive

    serve_archive(
        arguments.archive, _server_options(arguments), name=arguments.name, digest=arguments.digest, base=arguments.base
    )


def run(arguments: Namespace) -> None:
    """Train, package and serve."""
    recipe = given_recipe(arguments)
    options = _server_options(arguments)
    from tunedock_serving.server import serve_archive
    from tunedock_serving.torchserve import find_java

    find_java()  # Before hours of training, and not after.
    from tunedock_training.commands.package import package_model
    from tunedock_training.commands.train import train_recipe
    from tunedock_training.fitting.memory import free_memory

    release_file, _ = package_model(str(train_recipe(recipe, None).folder), _RELEASES)
    free_memory()
    serve_archive(release_file, options)


def _server_options(arguments: Namespace) -> ServerOptions:
    given = {name: getattr(arguments, name) for name in ServerOptions.model_fields}
    return ServerOptions.parse(given, "The command line")
