<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of a Pinot controller and broker, without the multi-stage engine and ingestion. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.responsestore</groupId>
  <artifactId>testkit-pinot</artifactId>
  <!-- Pinot's version. Its own POM pins all that it depends on. -->
  <version>1.5.1</version>
  <packaging>pom</packaging>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pinot</groupId>
        <artifactId>pinot</artifactId>
        <version>${project.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-broker</artifactId>
      <version>${project.version}</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>pinot-query-runtime</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-query-planner</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-timeseries-planner</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-controller</artifactId>
      <version>${project.version}</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>pinot-query-runtime</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-query-planner</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-timeseries-planner</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-segment-uploader-default</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-avro-base</artifactId></exclusion>
        <exclusion><groupId>*</groupId><artifactId>pinot-csv</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-core</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-yammer</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
