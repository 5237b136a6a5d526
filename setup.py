import runpy
import sys
from pathlib import Path

from setuptools import find_packages, setup

# pip would try to build Theano, and fail there, before it looked at `python_requires`.
if sys.version_info >= (3, 12):
    sys.exit(
        "lasagne-daps needs Python 3.10 or 3.11, since Theano does not build on later versions"
    )

setup(
    name="lasagne-daps",
    version=runpy.run_path("lasagne_daps/common/version.py")["VERSION"],
    description="DAPs action proposals and WS-DEC dense captions, reproduced in Theano and Lasagne",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10,<3.12",
    packages=find_packages(include=["lasagne_daps*", "wsdec_theano*"]),
    package_data={"": ["*.cpp", "*.h", "*.cl", "*.cu", "*.html", "*.js", "*.pyi", "py.typed"]},
    install_requires=[
        "Theano==1.0.5",
        "Lasagne==0.1",
        # Earlier releases multiply matrices wrongly on recent Intel CPUs; Theano cannot use 2.x.
        "numpy==1.26.4",
        # Lasagne imports pkg_resources.
        "setuptools<81",
        # Earlier releases decode BT.709 with other colours.
        "av>=17",
        "filelock>=3.12",
        "h5py>=3.10",
        "huggingface-hub>=0.30",
        "jinja2>=3.1",
        "joblib>=1.3",
        "lazy-loader>=0.4",
        "matplotlib>=3.8",
        "openpyxl>=3.1",
        "pycocoevalcap==1.2",
        "safetensors>=0.4",
        "scikit-learn>=1.4",
        "scipy>=1.11",
        "tabulate>=0.9",
        "threadpoolctl>=3.2",
        "tomli>=2",
        "tomli-w>=1",
        "tqdm>=4.66",
    ],
    extras_require={
        "cuda": ["mako"],
        "dask": ["dask[distributed]>=2024.1"],
        # onnx 1.19.0 accepts an ml_dtypes with which it cannot import.
        "onnx": ["onnx!=1.19.0"],
        "test": [
            *("onnx!=1.19.0", "onnxruntime", "pysubs2>=1.7"),
            *("hypothesis", "import-linter", "markdown-it-py", "mypy", "pandas", "playwright"),
            *("pypdfium2", "pytest>=9", "pytest-xdist", "ruff", "slipcover>=1.1"),
            *("types-tabulate", "uv"),
        ],
        "peers": ["onnx!=1.19.0", "onnxruntime", "torch==2.13.0", "transformers"],
    },
    entry_points={
        "console_scripts": [
            "daps = lasagne_daps.cli.main:main",
            "wsdec = wsdec_theano.cli.main:main",
        ]
    },
)
