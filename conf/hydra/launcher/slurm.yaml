# A Slurm array, a job to a task. Needs the slurm extra.
defaults:
  - submitit_slurm

timeout_min: 60
cpus_per_task: 4
mem_gb: 32 # weights go straight to the GPU; on CPU nodes, add their size
gpus_per_node: 1 # null for CPU nodes
array_parallelism: 32
max_num_timeout: 3 # a requeued job resumes from the cache
