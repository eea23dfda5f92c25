#!/bin/sh
# The first process of the node's virtual machine. Everything that a run decides is on the second disk.
[ $$ = 1 ] || { echo "This runs only inside the virtual machine." >&2; exit 1; }
mkdir -p /node
mount /dev/vdb /node
exec /bin/sh /node/start.sh
