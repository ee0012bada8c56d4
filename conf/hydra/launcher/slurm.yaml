# A sweep as a SLURM job array, with one task for each device. A job that runs out of time is requeued, and resumes.
defaults:
  - submitit_slurm

submitit_folder: ${output_dir}/slurm/%j
nodes: ${trainer.num_nodes}
tasks_per_node: ${count:${trainer.devices}}
gpus_per_node: ${unless_cpu:${trainer.accelerator},${count:${trainer.devices}}}
cpus_per_task: 4
timeout_min: 240
max_num_timeout: 100
stderr_to_stdout: true
