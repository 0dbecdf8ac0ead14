# Copy this folder to ci/, and add this job to .gitlab-ci.yml.
# Protected, masked variables: LOGIN, RUNNER_KEY. Not of type File, which is written to disk.
# Plain variables: SITE, BROWSER_RUNNER_PACKAGE.
browse:
  image: python:3.13-trixie
  services:
    - docker:28-dind
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
    RUNNER_ACTOR: gitlab/$CI_JOB_ID
  # Whoever can change what runs here can read the login, so merge requests do not start it.
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  # Two runs of one login can sign each other out.
  resource_group: signed-in-job
  timeout: 20 minutes
  # GitLab needs this key before any command runs. The file in the folder is named by `runner-ci cache-key`.
  cache:
    key: runner-image
    paths: [.runner-image]
    when: always
  before_script:
    - apt-get update -q && apt-get install -qy --no-install-recommends docker-cli
    - pip install "$BROWSER_RUNNER_PACKAGE"
  script:
    - ci/runner-ci image
    - printenv LOGIN | ci/runner-ci run --allow "$SITE" ci/job.py "$SITE"
  artifacts:
    when: always
    access: developer
    paths: [runner-artifacts]
