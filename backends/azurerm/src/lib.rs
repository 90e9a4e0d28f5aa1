//! Azure blob lease state locks for tflatch.
