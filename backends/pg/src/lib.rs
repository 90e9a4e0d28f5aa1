//! PostgreSQL advisory state locks for tflatch.
