# Data parallel: one process for each GPU. On a machine without GPUs, the same file starts that
# many CPU processes, which `accelerate launch --cpu` does not.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"  # the head trains in float32; --dtype sets the backbone's precision
