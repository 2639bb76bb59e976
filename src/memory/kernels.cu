/* Every kernel, as one module that is loaded when a GPU is opened. */
#include "device_checksum.cu"
#include "pieces.cu"
