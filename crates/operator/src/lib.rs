//! A progressive-delivery operator for Kubernetes.
