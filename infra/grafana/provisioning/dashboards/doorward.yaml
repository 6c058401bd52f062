apiVersion: 1
providers:
  - name: Doorward
    folder: Doorward
    folderUid: doorward
    type: file
    options:
      path: $DOORWARD_DASHBOARDS
