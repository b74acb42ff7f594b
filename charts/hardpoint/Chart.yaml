apiVersion: v2
name: hardpoint
description: Gives Kubernetes pods a node's devices
type: application
version: 0.1.0
appVersion: 0.1.0
