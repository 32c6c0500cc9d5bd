apiVersion: v2
name: brokers
description: Brokers in the shape that Pinot's chart gives them, with a keystore of their own
version: 0.0.0
