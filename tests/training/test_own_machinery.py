"""A checkpoint stays whole where Lightning's own would not."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from lightning.pytorch.plugins.io import TorchCheckpointIO

from graphmech.training.checkpoints import AtomicCheckpoints

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("saver", "survives"), [(TorchCheckpointIO, False), (AtomicCheckpoints, True)]
)
def test_their_checkpoint_is_copied_from_the_temp_folder(saver, survives, tmp_path, monkeypatch):
    path, rename = tmp_path / "last.ckpt", os.rename
    saver().save_checkpoint({"step": 1}, path)

    def within_one_file_system(source, target):
        if Path(source).parent != Path(target).parent:
            raise OSError(errno.EXDEV, "another file system")
        rename(source, target)

    def killed_halfway(source, target, **options):
        Path(target).write_bytes(Path(source).read_bytes()[:100])

    monkeypatch.setattr(os, "rename", within_one_file_system)
    monkeypatch.setattr(shutil, "copyfile", killed_halfway)
    saver().save_checkpoint({"step": 2}, path)
    assert (path.stat().st_size > 100) == survives
