//! Timely congestion control: RTT samples in, sending rate out.
