apiVersion: v2
name: second-supply
description: A FenceDevice, so that Helm can judge its status as Flux would
version: 1.0.0
