//! Monitors for the promises that every test of serin is held to.
