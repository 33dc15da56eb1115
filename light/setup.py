"""`pip install ./light`: the same wordqe, with only the dependencies of the commands that run no model.

An extra can only add dependencies, and the plain install must be able to build.
"""

import re
import tomllib
from pathlib import Path

from setuptools import setup

MODELS_ONLY = {
    *("huggingface-hub", "joblib", "matplotlib", "pot", "protobuf", "ray", "safetensors"),
    *("sentence-transformers", "sentencepiece", "torch", "transformers"),
}

root = Path(__file__).resolve().parents[1]
whole = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
project, layout = whole["project"], whole["tool"]["setuptools"]
setup(
    name=project["name"],
    version=project["version"],
    description=project["description"],
    python_requires=project["requires-python"],
    install_requires=[one for one in project["dependencies"] if re.split(r"[^\w.-]", one)[0] not in MODELS_ONLY],
    extras_require={name: project["optional-dependencies"][name] for name in ("s3", "gcs")},
    entry_points={"console_scripts": [f"{name} = {call}" for name, call in project["scripts"].items()]},
    packages=layout["packages"],
    package_dir={name: f"../{folder}" for name, folder in layout["package-dir"].items()},
    package_data=layout["package-data"],
    include_package_data=False,
)
