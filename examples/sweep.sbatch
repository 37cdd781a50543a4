#!/bin/bash
# A sweep as a Slurm job array that outlasts the time limit:
#     sbatch examples/sweep.sbatch --flagfile=study.flags --out=runs/study
#SBATCH --array=0-15
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

# The array's size. It is not taken from Slurm, so that `sbatch --array=3` can redo one share.
shares=16

# --requeue only permits requeueing: at the time limit, the job has to ask for it.
trap 'out_of_time=yes; kill -TERM "$basar"' USR1
# A job that is cancelled or preempted saves its state too, and leaves the rest to Slurm.
trap 'kill -TERM "$basar"' TERM

# In the background, because bash runs no trap while a command is in the foreground.
basar sweep "$@" --shard="$SLURM_ARRAY_TASK_ID/$shares" &
basar=$!

# A signal ends `wait` early, while basar is still saving.
while kill -0 "$basar" 2>/dev/null; do wait "$basar"; done
wait "$basar"
status=$?

if [[ $out_of_time && $status != 0 ]]; then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
else
  exit "$status"
fi
