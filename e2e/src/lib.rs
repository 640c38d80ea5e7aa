//! A real control plane to test serin on.
