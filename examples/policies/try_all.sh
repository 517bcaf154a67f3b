#!/usr/bin/env bash
# Runs both examples against the real packages:  examples/policies/try_all.sh FOLDER
# FOLDER gets an environment for each, with PyTorch (several GB), and keeps it for the next time.
# It needs embodied-evals and uv on the PATH. PYTHON names a Python 3.12 or later.
set -euo pipefail
mkdir -p "${1:?name a folder to work in}"
cp "$(dirname "$0")"/*.{py,yaml} "$1"
cd "$1"
results=$(mktemp -d results.XXXX)

try() {
  local name=$1 package=$2 task=$3
  [[ -d envs/$name ]] || uv venv -q --python "${PYTHON:-3.12}" "envs/$name"
  uv pip install -q --python "envs/$name/bin/python" "$package"
  "envs/$name/bin/python" "make_$name.py"
  for size in 1 8; do
    embodied-evals run "$task" --policy "$name.yaml" --cases 8 --workers 1 --batch-size $size --out "$results/$name-$size"
  done
  embodied-evals replay "$results/$name-8" --verify
  # A policy's error is only a failed trial, so the exit status does not show it.
  if grep -q policy_error "$results/$name"-*/trials.csv; then
    echo "$name: the policy raised" >&2
    exit 1
  fi
  diff <(hashes "$results/$name-1") <(hashes "$results/$name-8")
  echo "$name: no errors, and the same states at both batch sizes"
}

hashes() { grep -o '"state_hash": *"[0-9a-f]*"' "$1/verdicts.jsonl" | sort; }

try sb3 stable-baselines3 reach
try lerobot lerobot reach_camera.yaml
