//! Local state file locks for tflatch.
