Import:
  - configs/gbd/metafile.yml
