#!/usr/bin/env bash
# The paper's experiments at a size that fits two cores. Run it again to go on after a stop.
#   experiments/reproduce.sh HDM05.npz [OUT]
set -euo pipefail
data=(--data="${1:?usage: reproduce.sh HDM05.npz [OUT]}" --frames=30)
out=${2:-runs/paper}

train() { # network, width, epochs
  [ -f "$out/$1.safetensors" ] ||
    basar train "${data[@]}" --model="$1" --width="$2" --epochs="$3" --learning_rate=0.01 \
      --out="$out/$1.safetensors"
}
train stgcn 0.125 30
train sgn 0.125 30
train msg3d 0.0625 20
train hrnn 0.25 30
train agcn 0.0625 20

# 18 clips, so that 16 or more are left after those that a victim misclassifies.
untargeted=("${data[@]}" --limit=18 --queries=2000)
for victim in stgcn msg3d sgn; do untargeted+=(--victim="model:$out/$victim.safetensors"); done
cells=("${untargeted[@]}" --target=none --target=random)
basar sweep "${cells[@]}" --out="$out/valid" --attack=gmw --attack=arc
basar sweep "${cells[@]}" --out="$out/free" --attack=gmw --attack=boundary --noproject
basar sweep "${cells[@]}" --out="$out/transfer" --attack=smart --attack=mts \
  --surrogate="model:$out/hrnn.safetensors" --surrogate="model:$out/agcn.safetensors"
for radius in 0.05 0.1 0.2 0.4; do
  basar sweep "${untargeted[@]}" --out="$out/further/$radius" --attack=smart --radius=$radius \
    --surrogate="model:$out/hrnn.safetensors"
done
basar report "$out"
python "$(dirname "$0")/paper_tables.py" "$out"
