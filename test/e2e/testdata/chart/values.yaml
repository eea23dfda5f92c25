image: site:1
nodeSelector:
