"""Detecting test videos that are copies of training videos."""

import h5py
import pytest

import lasagne_daps as daps
from lasagne_daps.common.features.hdf5 import DATASET_NAME
from tests.helpers.datasets import DAPS_OVERRIDES


def test_equal_middle_vectors_alone_do_not_make_a_copy(data, tmp_path):
    def copy_vectors_and_validate(rows):
        with h5py.File(data.features, "r+") as file:
            file["clip8"][DATASET_NAME][rows] = file["clip0"][DATASET_NAME][rows]
        run = daps.open_run(data, overrides=DAPS_OVERRIDES, folder=tmp_path / "run")
        run.validate_inputs(run, True).features.close()

    copy_vectors_and_validate(slice(15, 25))
    with pytest.raises(daps.InputError, match="under other names"):
        copy_vectors_and_validate(slice(None))
