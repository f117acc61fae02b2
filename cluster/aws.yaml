# A cluster of virtual machines for `ray up`. Make the token first: ray get-auth-token --generate
# Fill in the account, the AMI and the two roles as docs/cluster.md says.
# The dashboard listens on the head's loopback alone. `ray dashboard` reaches it through SSH.
cluster_name: sos-ray
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu
docker:
  image: 123456789012.dkr.ecr.us-east-1.amazonaws.com/sos-ray:0.1.0
  container_name: sos-ray
  run_options:
    - --ulimit nofile=65536:65536  # Ray opens a socket for each pair of processes that talk
    - --volume /var/cache/sos-ray:/home/ray/.cache  # the weights outlive the container
initialization_commands:
  - sudo install --directory --owner 1000 /var/cache/sos-ray
  - >-
    aws ecr get-login-password --region us-east-1
    | docker login --username AWS --password-stdin 123456789012.dkr.ecr.us-east-1.amazonaws.com
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Deep Learning Base OSS Nvidia Driver GPU AMI. Ray's default is too old for these GPUs.
      ImageId: &image ami-00000000000000000
      IamInstanceProfile: {Name: sos-ray-head}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: sos-ray-workers}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
