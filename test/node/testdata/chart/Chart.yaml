apiVersion: v2
name: tested
version: 1.0.0
