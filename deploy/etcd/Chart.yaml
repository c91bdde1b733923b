apiVersion: v2
name: etcd
description: An etcd that heals, scales and backs itself up, on mountgate's volumes
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
