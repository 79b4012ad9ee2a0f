"""Checks `devtimer run --kernels` on a loop whose costliest operator is known.

python tools/known_kernels.py DEVICE
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = """
import sys, torch
device = sys.argv[1]
size = 400 if device == "cpu" else 4096
net = torch.nn.Linear(size, size, bias=False, device=device)
optimizer, x = torch.optim.SGD(net.parameters(), 1e-6), torch.ones(size, size, device=device)
for _ in range(100):
    loss = net(x).mean()
    loss.backward()
    optimizer.step()
    loss.item()
"""


def devtimer(*arguments, folder):
    search = os.pathsep.join([str(Path(__file__).resolve().parent.parent), *sys.path])
    command, environment = [sys.executable, "-m", "devtimer", *arguments], {"PYTHONPATH": search}
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment)


def main(device):
    if os.environ.get("CUDASIM_KIND"):
        print("Not run: the simulated runtime has no profiler.")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        devtimer("run", "--kernels", "-o", "run.json", "job.py", device, folder=folder)
        report = json.loads(devtimer("report", "run.json", "--format=json", folder=folder))
    found = [(each["name"], each["count"]) for each in report["operators"]]
    if device == "cpu":  # there, other tenants can change the order
        is_right = ("aten::mm", 6) in found and report["kernels"] is None
    else:
        is_right = found[:1] == [("aten::mm", 6)] and report["kernels"] is not None
    print(f"The operators begin with {found[:3]}, which is {'right' if is_right else 'WRONG'}.")
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
