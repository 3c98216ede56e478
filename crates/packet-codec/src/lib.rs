//! Rondo's frames, and Ethernet, IP and UDP headers.
