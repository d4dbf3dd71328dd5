apiVersion: v2
name: troupe
description: A Troupe head, whose autoscaler starts and removes the workers' pods
type: application
version: 0.2.0
appVersion: 0.2.0
