import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def torchrun(*arguments, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, "-m", *launcher.split(), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr[-6000:]
    return done


def test_two_processes_average_the_gradients_of_their_halves(tmp_path):
    torchrun(Path(__file__).with_name("distributed_worker.py"), tmp_path)
    assert len(list(tmp_path.glob("*/metrics.json"))) == 3


@pytest.mark.parametrize(
    ("model", "settings"),
    [("lcb-net-n", {}), ("faster-rcnn", {"depth": 18, "width": 16, "proposals": 8, "rois": 8})],
)
def test_the_command_resumes_one_run_and_speaks_once(model, settings, yolo_folder, tiny, tmp_path):
    import lcbhd

    def stop(history):
        if len(history) == 2:
            raise KeyboardInterrupt

    options = tiny | settings | {"recipe": "laptop", "device": "cpu", "on_epoch": stop}
    with pytest.raises(KeyboardInterrupt):
        lcbhd.train(model, yolo_folder, tmp_path, **options)
    command = f"-m lcbhd train {model} --resume --device cpu --out . --data".split()
    done = torchrun(*command, yolo_folder, cwd=tmp_path)
    assert done.stderr.count("Resuming after epoch 1 of 2") == done.stdout.count("Weights:") == 1
