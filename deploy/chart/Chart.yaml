apiVersion: v2
name: mountgate
description: A CSI driver that lets etcd start only on its own, working disk
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
