# The centre, with its own Mosquitto and Postgres, and Grafana. See docs/install.md.
#
# All are on the host's network, so they listen just as they would outside a container: doors on
# ports 8883 and 8884, everything else on loopback. No port is published past the host's firewall.
name: doorward

x-confined: &confined
  network_mode: host
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0 }
  logging: { driver: local }

x-doorward: &doorward
  <<: *confined
  image: doorward:local
  pull_policy: never
  init: true

services:
  centre:
    <<: *doorward
    command: [centre]
    restart: unless-stopped
    stop_grace_period: 30s
    shm_size: 256m
    volumes:
      - site:/var/lib/doorward
      # On disk, because an upload can be 4 GiB.
      - /tmp
    healthcheck:
      # Unlike /readyz, this is the same whatever the API's port and certificate.
      test: [CMD, doorward, zone, list]
      interval: 20s
      start_period: 60s

  dashboards:
    <<: *doorward
    command: [grafana, provision, /srv/grafana]
    depends_on:
      centre: { condition: service_healthy }
    volumes:
      - site:/var/lib/doorward
      - dashboards:/srv/grafana

  grafana:
    <<: *confined
    image: grafana/grafana:13.2.4
    # Only this user can read grafana.env. The site's volume is not mounted here.
    user: "10001:0"
    entrypoint: [sh, -ac, ". /srv/grafana/grafana.env && exec /run.sh"]
    restart: unless-stopped
    depends_on:
      dashboards: { condition: service_completed_successfully }
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put one in .env}
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_PATHS_PROVISIONING: /srv/grafana/provisioning
      # On a read-only disk, an update would unload the Postgres plugin and then fail.
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    tmpfs: [/tmp]
    volumes:
      - dashboards:/srv/grafana:ro
      - grafana:/var/lib/grafana

volumes:
  site:
  dashboards:
  grafana:
