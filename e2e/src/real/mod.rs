//! Other projects' programs, to run beside serin. They are built elsewhere, and named by environment variables.
