"""What comes with simsweep: its worlds, policies, examples and manual."""

import json
import os
import re
from pathlib import Path
from typing import Any

from sim_core.errors import InputError, brief, suggest

DEFAULT_EXAMPLE = "free-riding"
EXPERIMENT = "experiment.yaml"
SCHEMA = "simsweep.schema.json"


def available() -> dict[str, list[dict[str, Any]]]:
    """Return what `simsweep list --json` prints."""
    from sim_core.plugins.registry import Registry

    registry = Registry()
    return {
        "worlds": [_describe(cls) for _, cls in sorted(registry.modules.items())],
        "policies": [_describe(cls) for _, cls in sorted(registry.policies.items())],
        "examples": [
            {
                "name": name,
                "summary": (path / EXPERIMENT).read_text().partition("\n")[0].lstrip("# "),
            }
            for name, path in _examples().items()
        ],
    }


def new(name: str | os.PathLike[str], template: str | None = None) -> Path:
    """Copy an example into the folder `name`, and return the path of its experiment file.

    A `name` that ends in .yaml is the file itself. No existing file is overwritten. The file names
    a JSON Schema, which is written beside it for editors.
    """
    target, examples = Path(name), _examples()
    template = template or (target.stem if target.stem in examples else DEFAULT_EXAMPLE)
    if template not in examples:
        raise InputError(f"There is no example {brief(template)}. {suggest(template, examples)}")
    file = target if target.suffix in (".yaml", ".yml") else target / EXPERIMENT
    copies = {
        source: file if source.name == EXPERIMENT else file.with_name(source.name)
        for source in examples[template].iterdir()
        if source.is_file()
    }
    try:
        for copy in filter(Path.exists, copies.values()):
            raise InputError(f"{copy} exists already. Choose another name.")
        file.parent.mkdir(parents=True, exist_ok=True)
        for source, copy in copies.items():
            content = source.read_bytes()
            copy.write_bytes(_naming_the_schema(content) if source.suffix == ".yaml" else content)
        if not file.with_name(SCHEMA).exists():
            file.with_name(SCHEMA).write_text(json.dumps(schema(), indent=1) + "\n")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    return file


def schema() -> dict[str, Any]:
    """Return the JSON Schema of an experiment file, with the installed worlds and policies."""
    from simsweep.file_schema import file_schema

    return file_schema()


def shipped(name: str) -> Path:
    """Return a folder that is inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def _naming_the_schema(experiment: bytes) -> bytes:
    """Add the comment that editors look for, apart from the opening one, which is the title."""
    comment = f"\n# yaml-language-server: $schema={SCHEMA}\n".encode()
    return re.sub(rb"\A(#.*\n)*", lambda title: title[0] + comment, experiment, count=1)


def _examples() -> dict[str, Path]:
    files = sorted(shipped("examples").glob(f"*/{EXPERIMENT}"))
    return {file.parent.name: file.parent for file in files}


def _describe(cls: Any) -> dict[str, Any]:
    from pydantic_core import to_jsonable_python

    from sim_core.env.component import descriptions_of, parameters_of

    def default_of(field: Any) -> Any:
        return to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)

    fields, descriptions = parameters_of(cls).model_fields, descriptions_of(cls)
    return {
        "name": cls.name,
        "version": cls.version,
        "summary": (cls.__doc__ or "").partition("\n")[0],
        "parameters": {
            key: {"required": True} if field.is_required() else {"default": default_of(field)}
            for key, field in fields.items()
        },
        "descriptions": descriptions,
    }
