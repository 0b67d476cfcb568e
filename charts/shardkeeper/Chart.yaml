apiVersion: v2
name: shardkeeper
description: A pool of workers that audits a cluster against Gatekeeper policies, and replicates it into OPA
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
home: https://github.com/shardkeeper/shardkeeper
keywords: [gatekeeper, opa, audit, policy]
