//! Rondo's transport over kernel UDP sockets.
