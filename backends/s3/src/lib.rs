//! S3 lock file and DynamoDB state locks for tflatch.
