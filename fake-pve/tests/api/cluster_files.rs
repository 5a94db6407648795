//! Cluster files.
