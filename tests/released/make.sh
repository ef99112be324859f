#!/usr/bin/env bash
# Writes stored.tar.xz with the released code itself. Each argument is a Python that runs a release:
#     make.sh PYTHON_WITH_0.1 PYTHON_WITH_0.4
set -euo pipefail
archive=$(cd "$(dirname "$0")" && pwd)/stored.tar.xz
root=/tmp/kneeoa-stored  # The tests replace this in the stored paths.
mkdir "$root" && cd "$root"
export OMP_NUM_THREADS=1 KNEEOA_CACHE=$(mktemp -d)

"$2" - <<'PYTHON'
from pathlib import Path
from PIL import Image
from kneeoa.data.phantoms import MARKER, write_phantoms

write_phantoms(Path("knees"), 50)
Path("knees", MARKER).unlink()
for path in Path("knees").rglob("*.png"):
    Image.open(path).resize((64, 64)).save(path)
PYTHON

# The backbone is frozen and the seed is one, so that the copies of its weights compress.
tiny=(data.source="$root/knees" data.size=32 data.min_steps=1 data.epoch_passes=1 data.batch_size=4
    model.backbone=test_efficientnet model.weights=none model.freeze=6 model.transformer.width=6
    optim.warmup_steps=2 stopping.macro.tolerance=9 stopping.macro.confirm=2
    trainer.accelerator=cpu trainer.precision=32-true report.pages=false)

killed_at() {  # FILE COMMAND...
    "${@:2}" &
    until [ -e "$1" ]; do kill -0 $!; sleep 0.02; done
    kill -9 $! && wait $! || true
}

for release in 0.1 0.4; do
    train=("$1" -m kneeoa train) && shift
    # Job 0 is finished, job 1 is killed and job 2 has not begun.
    killed_at "$release/sweep/1/checkpoints/last.ckpt" \
        "${train[@]}" -m "${tiny[@]}" optim.lr=0.0004,0.003,0.002 hydra.sweep.dir="$release/sweep"
done
# The same run as job 0, killed.
killed_at 0.4/killed/checkpoints/last.ckpt "${train[@]}" "${tiny[@]}" hydra.run.dir=0.4/killed
rm -r ./*/sweep/0/checkpoints
tar --owner=0 --group=0 -c . | xz -9e > "$archive"
rm -r "$root"
