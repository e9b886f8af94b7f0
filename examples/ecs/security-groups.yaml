# A CloudFormation template for the workers' and the balancer's security groups. See docs/deploying.md.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Vpc:
    Type: AWS::EC2::VPC::Id
  Clients:
    Type: AWS::EC2::SecurityGroup::Id
    Description: The group of the applications and operators that use fanlog

Resources:
  Balancer:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The Network Load Balancer in front of fanlog
      VpcId: { Ref: Vpc }
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 7070, ToPort: 7070, SourceSecurityGroupId: { Ref: Clients } }
        - { IpProtocol: tcp, FromPort: 4567, ToPort: 4567, SourceSecurityGroupId: { Ref: Clients } }

  Workers:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The workers of fanlog
      VpcId: { Ref: Vpc }
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 7070, ToPort: 7070, SourceSecurityGroupId: { Ref: Balancer } }
        - { IpProtocol: tcp, FromPort: 4567, ToPort: 4567, SourceSecurityGroupId: { Ref: Balancer } }

  # Workers reach each other on the HTTP API's port.
  BetweenWorkers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: { Ref: Workers }
      SourceSecurityGroupId: { Ref: Workers }
      IpProtocol: tcp
      FromPort: 7070
      ToPort: 7070

Outputs:
  Balancer:
    Value: { Ref: Balancer }
  Workers:
    Value: { Ref: Workers }
