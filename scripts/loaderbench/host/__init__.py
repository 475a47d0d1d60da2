"""What machine this is: its cores, memory, disks, GPUs and compilers."""
