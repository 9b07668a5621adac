#!/bin/sh
# enter.sh cpu_ranks=yes|cpu_ranks=no|visit COMMAND...
#
# The first thing that runs in the container. The image may have no bash, so this is plain sh.

# programs.sh says what is in this folder. Its programs report to the job, so a visit gets none.
if [ "$1" != visit ]; then export PATH="/tmp/.ctk/bin:$PATH"; fi

# Without GPUs, Accelerate joins the other ranks only when it is told to.
if [ "$1" = cpu_ranks=yes ]; then export ACCELERATE_USE_CPU="${ACCELERATE_USE_CPU:-true}"; fi
shift

# This folder is there only under WSL 2, where gpus.sh binds it.
if [ -d /usr/lib/wsl/lib ]; then
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/lib/wsl/lib"
fi

# Triton looks for the driver under the name libcuda.so, which --nv may not bind.
ctk_driver=/.singularity.d/libs/libcuda.so.1
if [ -e "$ctk_driver" ] && [ ! -e "${TRITON_LIBCUDA_PATH:-}/libcuda.so" ]; then
    export TRITON_LIBCUDA_PATH=/tmp/.ctk/driver.$$
    mkdir -p "$TRITON_LIBCUDA_PATH"
    ln -s "$ctk_driver" "$TRITON_LIBCUDA_PATH/libcuda.so"
    ln -s "$ctk_driver" "$TRITON_LIBCUDA_PATH/libcuda.so.1"
fi

exec "$@"
