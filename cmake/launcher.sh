# Runs one compile. The cache and the thread count come from the environment: on the command line,
# a change to either would make ninja compile everything again.
case $1 in
  *nvcc) set -- "$@" --threads "${ARCHWHEEL_NVCC_THREADS:-1}" ;;
esac
exec ${ARCHWHEEL_SCCACHE:+"$ARCHWHEEL_SCCACHE"} "$@"
